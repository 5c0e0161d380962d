# Give each group of workers a `job` of its own. docs/runbook.md has an entry for each alert.
groups:
  - name: smcbandit
    rules:
      - alert: SmcbanditDecisionsStale
        expr: min by (job, partition) (smcbandit_next_expiry_timestamp_seconds) < time()
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Decisions of partition {{ $labels.partition }} have expired.
          runbook: docs/runbook.md#smcbanditdecisionsstale

      # A worker that is dead, or cut off from Kafka, has no decisions to be stale.
      - alert: SmcbanditPartitionsUnserved
        expr: |
          max by (job) (max_over_time(smcbandit_partitions[1d]))
          unless
            count by (job) (count by (job, partition) (
              smcbandit_pending_impressions and on (job, instance) smcbandit_ready == 1
            )) >= max by (job) (smcbandit_partitions)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Some partitions have no ready worker, so their decisions are going stale.
          runbook: docs/runbook.md#smcbanditpartitionsunserved

      # The alert above knows only of workers that it has seen in the last day.
      - alert: SmcbanditNoWorkers
        expr: absent(smcbandit_ready)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Prometheus sees no worker at all.
          runbook: docs/runbook.md#smcbanditnoworkers

      - alert: SmcbanditLagGrowing
        expr: |
          max by (job, partition) (smcbandit_lag_records)
          > 1000 + max by (job, partition) (smcbandit_lag_records offset 5m)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Partition {{ $labels.partition }} is falling further behind.
          runbook: docs/runbook.md#smcbanditlaggrowing

      # A gap is often found before the first scrape, where `increase` would miss it.
      - alert: SmcbanditRecordsLost
        expr: |
          sum by (job, partition) (
            smcbandit_lost_records_total
            unless smcbandit_lost_records_total == smcbandit_lost_records_total offset 1h
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: Retention removed records of partition {{ $labels.partition }} before they were read.
          runbook: docs/runbook.md#smcbanditrecordslost

      - alert: SmcbanditClickFeedSilent
        expr: max by (job, partition) (smcbandit_learning_held{reason="clicks_silent"}) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Clicks have stopped on partition {{ $labels.partition }}, while impressions flow.
          runbook: docs/runbook.md#smcbanditclickfeedsilent

      - alert: SmcbanditConversionFeedSilent
        expr: max by (job, partition) (smcbandit_learning_held{reason="conversions_silent"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Conversions have stopped on partition {{ $labels.partition }}, while clicks flow.
          runbook: docs/runbook.md#smcbanditconversionfeedsilent

      - alert: SmcbanditKeysMisplaced
        expr: max by (job, partition) (smcbandit_learning_held{reason=~"misplaced_.*"}) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Partition {{ $labels.partition }} is getting the events of other partitions.
          runbook: docs/runbook.md#smcbanditkeysmisplaced

      # A click that goes to every partition is an orphan if none finds its impression.
      - alert: SmcbanditManyOrphanClicks
        expr: |
          sum by (job) (
            increase(smcbandit_rejected_events_total{reason="orphan_click"}[30m])
            or increase(smcbandit_broadcast_events_total{input="clicks"}[30m])
            - increase(smcbandit_broadcast_found_total{input="clicks"}[30m])
          )
          > 20 + 0.2 * sum by (job) (increase(smcbandit_events_total{input="clicks"}[30m]))
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Many clicks match no impression.
          runbook: docs/runbook.md#smcbanditmanyorphanclicks

      # They are too rare to show among all events.
      - alert: SmcbanditManyConversionsRejected
        expr: |
          sum by (job, reason) (
            increase(smcbandit_rejected_events_total{reason=~".*conversion.*|bad_value", reason!~"duplicate_.*"}[6h])
            or label_replace(
              increase(smcbandit_broadcast_events_total{input="conversions"}[6h])
              - increase(smcbandit_broadcast_found_total{input="conversions"}[6h]),
              "reason", "orphan_conversion", "", ""
            )
          )
          > on (job) group_left ()
          20 + 0.5 * sum by (job) (increase(smcbandit_events_total{input="conversions"}[6h]))
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Many conversions are rejected as {{ $labels.reason }}.
          runbook: docs/runbook.md#smcbanditmanyconversionsrejected

      - alert: SmcbanditClicksUntracked
        expr: sum by (job, partition) (increase(smcbandit_untracked_clicks_total[15m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Partition {{ $labels.partition }} has no room for more clicks, so their conversions are lost.
          runbook: docs/runbook.md#smcbanditclicksuntracked

      # Repeats are left out, since sending an event twice does no harm.
      - alert: SmcbanditManyRejectedEvents
        expr: |
          sum by (job, reason) (increase(smcbandit_rejected_events_total{reason!~"duplicate_.*|orphan_.*"}[15m]))
          > on (job) group_left ()
          20 + 0.02 * sum by (job) (increase(smcbandit_events_total[15m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Many events are rejected as {{ $labels.reason }}.
          runbook: docs/runbook.md#smcbanditmanyrejectedevents

      - alert: SmcbanditRouterRejecting
        expr: |
          sum by (job, reason) (increase(smcbandit_router_rejected_events_total[15m]))
          > on (job) group_left ()
          20 + 0.02 * sum by (job) (increase(smcbandit_router_events_total[15m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The routers reject many events as {{ $labels.reason }}.
          runbook: docs/runbook.md#smcbanditrouterrejecting

      # Under routing, only the routers meet them.
      - alert: SmcbanditFieldsUnreadable
        expr: |
          sum by (job, input) (increase(smcbandit_unreadable_fields_total[1h]))
          > 5 + 0.02 * sum by (job, input) (increase(smcbandit_events_total[1h]))
          or
          sum by (job, input) (increase(smcbandit_router_unreadable_fields_total[1h]))
          > 5 + 0.02 * sum by (job, input) (increase(smcbandit_router_events_total[1h]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Many {{ $labels.input }} have a field that cannot be used.
          runbook: docs/runbook.md#smcbanditfieldsunreadable

      - alert: SmcbanditRouterLagGrowing
        expr: |
          sum by (job) (smcbandit_router_lag_records)
          > 10000 + sum by (job) (smcbandit_router_lag_records offset 5m)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The routers are falling further behind.
          runbook: docs/runbook.md#smcbanditrouterlaggrowing

      - alert: SmcbanditCheckpointsFailing
        expr: increase(smcbandit_checkpoint_failures_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot write checkpoints to the {{ $labels.store }}."
          runbook: docs/runbook.md#smcbanditcheckpointsfailing

      - alert: SmcbanditDecisionsUnpublished
        expr: max by (job, partition) (smcbandit_unpublished_campaigns) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Some decisions of partition {{ $labels.partition }} do not reach Kafka.
          runbook: docs/runbook.md#smcbanditdecisionsunpublished

      # A backlog may hold half of the budget, and gives it back.
      - alert: SmcbanditMemoryNearlyFull
        expr: smcbandit_memory_used_bytes > 0.75 * smcbandit_memory_budget_bytes
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is near the end of its memory budget."
          runbook: docs/runbook.md#smcbanditmemorynearlyfull

      - alert: SmcbanditParticleCollapse
        expr: |
          max_over_time(smcbandit_effective_sample_size[30m]) < 0.1 * smcbandit_particles
          and increase(smcbandit_resamples_total[30m]) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The filter of campaign {{ $labels.campaign }} rests on very few particles.
          runbook: docs/runbook.md#smcbanditparticlecollapse

      - alert: SmcbanditTrafficMismatch
        expr: |
          smcbandit_mismatch_ratio > 0.2
          and on (job, campaign) sum by (job, campaign) (rate(smcbandit_impressions_total[15m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Campaign {{ $labels.campaign }} is not served as its decisions say.
          runbook: docs/runbook.md#smcbandittrafficmismatch

      # A server that only reads hears nothing of an outage, but its decisions expire.
      - alert: SmcbanditServerCutOff
        expr: |
          smcbandit_server_kafka_up == 0
          or on (job, instance)
            sum by (job, instance) (rate(smcbandit_server_choices_total{source="stale"}[2m])) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Server {{ $labels.instance }} gets no new decisions, or cannot write events."
          runbook: docs/runbook.md#smcbanditservercutoff

      # A share, so that one bot past its rate limit wakes no one.
      - alert: SmcbanditServerRefusingEvents
        expr: |
          sum by (job, listener) (rate(
            smcbandit_server_requests_total{path=~"/v1/(impressions|clicks|conversions)", code!="202"}[5m]
          )) > 0.05 * sum by (job, listener) (rate(
            smcbandit_server_requests_total{path=~"/v1/(impressions|clicks|conversions)"}[5m]
          ))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.listener }} listener refuses many of the events that it is sent.
          runbook: docs/runbook.md#smcbanditserverrefusingevents
