# Alert rules for Prometheus. They expect a scrape job named "tradex" that reads /metrics of `tradex serve`.
groups:
  - name: tradex
    rules:
      - alert: TradexDown
        expr: up{job="tradex"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: TradeX does not answer, so no other rule here can fire.
          description: Check that `tradex serve` runs, and that it reaches the ledger and the store.

      - alert: TradexDatasetFailing
        expr: tradex_dataset_consecutive_failures > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.dataset }} has failed {{ $value }} times in a row."
          description: "`tradex why {{ $labels.dataset }}` gives the cause."

      - alert: TradexResultFailing
        expr: tradex_result_state{state="failing"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} is failing."
          description: "`tradex why {{ $labels.name }}` gives the cause."

      - alert: TradexDatasetStale
        expr: tradex_dataset_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dataset }} has had no new row within its expect_every."
          description: Check its source, and that `tradex beat` runs.

      - alert: TradexScheduleMissed
        expr: tradex_dataset_overdue_seconds > 900
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.dataset }} was due {{ $value | humanizeDuration }} ago, and nothing has started it."
          description: Check that `tradex beat` runs, and for local files that it does so in the project's folder.

      - alert: TradexCursorStuck
        # Events keep coming, and the cursor stays a week behind them.
        expr: tradex_dataset_cursor_lag_seconds - tradex_dataset_event_lag_seconds > 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The cursor of {{ $labels.dataset }} is {{ $value | humanizeDuration }} behind its newest row."
          description: Check the cursor's field in tradex.yaml.

      - alert: TradexWatermarkBehind
        # Against the clock, since the newest row stops too when a source does. A period is dated at its start and
        # published after its end, so a dataset with expect_every gets three of those more.
        expr: |
          tradex_dataset_watermark_lag_seconds > 31 * 86400
          unless tradex_dataset_watermark_lag_seconds <= 31 * 86400 + 3 * tradex_dataset_expect_every_seconds
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The watermark of {{ $labels.dataset }} is {{ $value | humanizeDuration }} behind the clock."
          description: Results end there. Check its source and allowed_lateness, or set expect_every if it is slow.

      - alert: TradexDatasetWaiting
        expr: tradex_dataset_awaited_lag_seconds - on (dataset) group_left tradex_dataset_event_lag_seconds > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dataset }} waits for {{ $labels.awaited }}, {{ $value | humanizeDuration }} behind the others."
          description: If it will never come, set idle_timeout on the dataset.

      - alert: TradexConditionMet
        expr: tradex_result_alert == 1
        labels: {severity: warning}
        annotations:
          summary: "The alert_when of the {{ $labels.kind }} {{ $labels.name }} holds."
          description: "`tradex why {{ $labels.name }}` gives the row."

      - alert: TradexRowsHeld
        expr: tradex_dataset_held_rows > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} rows of {{ $labels.dataset }} came too late, and are held."
          description: "`tradex backfill {{ $labels.dataset }}` applies them."

      - alert: TradexResultOverdue
        expr: tradex_result_state{state="due"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} has been behind its inputs for an hour."
          description: Run `tradex run`, and check that `tradex beat` runs.

      - alert: TradexResultWaiting
        expr: tradex_result_state{state="waiting"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} has waited an hour for an input."
          description: "`tradex why {{ $labels.name }}` names it. Beat runs only the datasets that have a schedule."

      - alert: TradexNeedsAttention
        expr: tradex_notices > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} needs attention."
          description: "`tradex status` says why. Mend it, or run `tradex dismiss {{ $labels.name }}`."

      - alert: TradexBrokerUnreachable
        expr: tradex_broker_unreachable == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The broker cannot be asked, so no job goes on and no rule on queues can fire.
          description: "`tradex status` gives the cause."

      - alert: TradexQueueUnserved
        expr: tradex_queue_messages > 0 and tradex_queue_consumers == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker serves {{ $labels.queue }}, and work waits in it."
          description: "`tradex status` gives the command that starts one."

      - alert: TradexQueueBacklog
        expr: tradex_queue_messages > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages wait in {{ $labels.queue }}."
          description: Start more workers for it.

      - alert: TradexJobSlow
        expr: tradex_oldest_job_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "A job has been under way for {{ $value | humanizeDuration }}."
          description: "`tradex status` says what it waits for."
