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

  # Every other rule, with one that is stalled and one that is well.
  - interval: 1h
    input_series:
      - {series: 'up{job="tradex"}', values: 0x4}
      - {series: 'up{job="other"}', values: 0x4}
      - {series: 'tradex_dataset_consecutive_failures{dataset="stalled"}', values: 1+1x4}
      - {series: 'tradex_dataset_consecutive_failures{dataset="well"}', values: 0 1 0 0 0}
      - {series: 'tradex_dataset_stale{dataset="stalled"}', values: 1x4}
      - {series: 'tradex_dataset_stale{dataset="well"}', values: 0x4}
      - {series: 'tradex_dataset_overdue_seconds{dataset="stalled"}', values: 0+3600x4}
      - {series: 'tradex_dataset_overdue_seconds{dataset="well"}', values: 1x4}
      - {series: 'tradex_dataset_cursor_lag_seconds{dataset="stalled"}', values: 700000+3600x4}
      - {series: 'tradex_dataset_cursor_lag_seconds{dataset="well"}', values: 60x4}
      - {series: 'tradex_dataset_event_lag_seconds{dataset="stalled"}', values: 60x4}
      - {series: 'tradex_dataset_event_lag_seconds{dataset="well"}', values: 60x4}
      - {series: 'tradex_dataset_held_rows{dataset="stalled"}', values: 3x4}
      - {series: 'tradex_dataset_held_rows{dataset="well"}', values: 0x4}
      - {series: 'tradex_result_state{name="stalled",state="failing"}', values: 1x4}
      - {series: 'tradex_result_state{name="late",state="due"}', values: 1x4}
      - {series: 'tradex_result_state{name="unfed",state="waiting"}', values: 1x4}
      - {series: 'tradex_notices{name="stalled"}', values: 1x4}
      - {series: 'tradex_result_state{name="well",state="ok"}', values: 1x4}
      - {series: 'tradex_result_alert{name="stalled"}', values: 1x4}
      - {series: 'tradex_result_alert{name="well"}', values: 0x4}
      - {series: tradex_broker_unreachable, values: 1x4}
      - {series: 'tradex_queue_messages{queue="stalled"}', values: 2000+100x4}
      - {series: 'tradex_queue_consumers{queue="stalled"}', values: 0x4}
      - {series: 'tradex_queue_messages{queue="well"}', values: 5x4}
      - {series: 'tradex_queue_consumers{queue="well"}', values: 1x4}
      - {series: tradex_oldest_job_seconds, values: 0+3600x4}
    promql_expr_test:
      - expr: count by (alertname, job, dataset, name, queue) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="TradexDown",job="tradex"}', value: 1}
          - {labels: '{alertname="TradexDatasetFailing",dataset="stalled"}', value: 1}
          - {labels: '{alertname="TradexDatasetStale",dataset="stalled"}', value: 1}
          - {labels: '{alertname="TradexScheduleMissed",dataset="stalled"}', value: 1}
          - {labels: '{alertname="TradexCursorStuck",dataset="stalled"}', value: 1}
          - {labels: '{alertname="TradexRowsHeld",dataset="stalled"}', value: 1}
          - {labels: '{alertname="TradexResultFailing",name="stalled"}', value: 1}
          - {labels: '{alertname="TradexResultOverdue",name="late"}', value: 1}
          - {labels: '{alertname="TradexResultWaiting",name="unfed"}', value: 1}
          - {labels: '{alertname="TradexNeedsAttention",name="stalled"}', value: 1}
          - {labels: '{alertname="TradexConditionMet",name="stalled"}', value: 1}
          - {labels: '{alertname="TradexBrokerUnreachable"}', value: 1}
          - {labels: '{alertname="TradexQueueUnserved",queue="stalled"}', value: 1}
          - {labels: '{alertname="TradexQueueBacklog",queue="stalled"}', value: 1}
          - {labels: '{alertname="TradexJobSlow"}', value: 1}
