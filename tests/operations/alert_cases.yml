# For `promtool test rules`. Each series has one sample an hour.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 1h
tests:
  - interval: 1h
    input_series:
      # Its source has stopped, so both lags grow with the clock, from 30 days.
      - {series: 'tradex_dataset_watermark_lag_seconds{dataset="stalled"}', values: 2592000+3600x48}
      - {series: 'tradex_dataset_event_lag_seconds{dataset="stalled"}', values: 2592000+3600x48}
      # Rows keep coming, but one shop's do not.
      - {series: 'tradex_dataset_watermark_lag_seconds{dataset="waiting"}', values: 2592000+3600x48}
      - {series: 'tradex_dataset_event_lag_seconds{dataset="waiting"}', values: 60x48}
      - {series: 'tradex_dataset_awaited_lag_seconds{dataset="waiting",awaited="Faro"}', values: 2592000+3600x48}
      # Monthly figures that are 70 days old, as is usual, and some that are 130.
      - {series: 'tradex_dataset_watermark_lag_seconds{dataset="monthly"}', values: 6048000+3600x48}
      - {series: 'tradex_dataset_expect_every_seconds{dataset="monthly"}', values: 2678400x48}
      - {series: 'tradex_dataset_watermark_lag_seconds{dataset="overdue"}', values: 11232000+3600x48}
      - {series: 'tradex_dataset_expect_every_seconds{dataset="overdue"}', values: 2678400x48}
      - {series: 'tradex_dataset_watermark_lag_seconds{dataset="fresh"}', values: 3600x48}
    promql_expr_test:
      - expr: count by (alertname, dataset) (ALERTS{alertstate="firing"})
        eval_time: 12h
        exp_samples:
          - {labels: '{alertname="TradexWatermarkBehind",dataset="overdue"}', value: 1}
          - {labels: '{alertname="TradexDatasetWaiting",dataset="waiting"}', value: 1}
      - expr: count by (dataset) (ALERTS{alertname="TradexWatermarkBehind",alertstate="firing"})
        eval_time: 36h
        exp_samples:
          - {labels: '{dataset="stalled"}', value: 1}
          - {labels: '{dataset="waiting"}', value: 1}
          - {labels: '{dataset="overdue"}', value: 1}
