# promtool test rules deploy/prometheus/alerts.test.yml
# A check with no `exp_alerts` expects the alert to be quiet.
rule_files:
  - alerts.yml

tests:
  - name: a decision expires, beside one that is renewed
    interval: 1m
    input_series:
      - series: smcbandit_next_expiry_timestamp_seconds{job="j", partition="0"}
        values: 300x20
      - series: smcbandit_next_expiry_timestamp_seconds{job="j", partition="1"}
        values: 200+60x20
    alert_rule_test:
      - eval_time: 5m
        alertname: SmcbanditDecisionsStale
      - eval_time: 8m
        alertname: SmcbanditDecisionsStale
        exp_alerts:
          - exp_labels: { job: j, partition: "0", severity: critical }
            exp_annotations:
              summary: Decisions of partition 0 have expired.
              runbook: docs/runbook.md#smcbanditdecisionsstale

  - name: one worker stops being ready, recovers, and then all die
    interval: 1m
    input_series:
      - series: smcbandit_partitions{job="j", instance="a"}
        values: 2x40 stale
      - series: smcbandit_ready{job="j", instance="a"}
        values: 1x40 stale
      - series: smcbandit_ready{job="j", instance="b"}
        values: 1x9 0x9 1x20 stale
      - series: smcbandit_pending_impressions{job="j", instance="a", partition="0"}
        values: 0x40 stale
      - series: smcbandit_pending_impressions{job="j", instance="b", partition="1"}
        values: 0x40 stale
    alert_rule_test:
      - eval_time: 12m
        alertname: SmcbanditPartitionsUnserved
      - eval_time: 17m
        alertname: SmcbanditPartitionsUnserved
        exp_alerts:
          - exp_labels: { job: j, severity: critical }
            exp_annotations:
              summary: Some partitions have no ready worker, so their decisions are going stale.
              runbook: docs/runbook.md#smcbanditpartitionsunserved
      - eval_time: 30m
        alertname: SmcbanditPartitionsUnserved
      - eval_time: 50m
        alertname: SmcbanditPartitionsUnserved
        exp_alerts:
          - exp_labels: { job: j, severity: critical }
            exp_annotations:
              summary: Some partitions have no ready worker, so their decisions are going stale.
              runbook: docs/runbook.md#smcbanditpartitionsunserved

  - name: the last worker has been gone for over a day
    interval: 1m
    input_series:
      - series: smcbandit_ready{job="j"}
        values: 1x20
    alert_rule_test:
      - eval_time: 20m
        alertname: SmcbanditNoWorkers
      - eval_time: 26h
        alertname: SmcbanditNoWorkers
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Prometheus sees no worker at all.
              runbook: docs/runbook.md#smcbanditnoworkers

  - name: lag grows for hours, beside a backlog that shrinks
    interval: 1m
    input_series:
      - series: smcbandit_lag_records{job="j", partition="0"}
        values: 0+1000x300
      - series: smcbandit_lag_records{job="j", partition="1"}
        values: 900000-1000x300
    alert_rule_test:
      - eval_time: 10m
        alertname: SmcbanditLagGrowing
      - eval_time: 5h
        alertname: SmcbanditLagGrowing
        exp_alerts:
          - exp_labels: { job: j, partition: "0", severity: warning }
            exp_annotations:
              summary: Partition 0 is falling further behind.
              runbook: docs/runbook.md#smcbanditlaggrowing

  - name: a worker finds a gap as it starts
    interval: 1m
    input_series:
      - series: smcbandit_lost_records_total{job="j", partition="0"}
        values: 30x90
      - series: smcbandit_lost_records_total{job="j", partition="1"}
        values: 0x90
    alert_rule_test:
      - eval_time: 1m
        alertname: SmcbanditRecordsLost
        exp_alerts:
          - exp_labels: { job: j, partition: "0", severity: critical }
            exp_annotations:
              summary: Retention removed records of partition 0 before they were read.
              runbook: docs/runbook.md#smcbanditrecordslost
      - eval_time: 70m
        alertname: SmcbanditRecordsLost

  - name: clicks fall silent
    interval: 1m
    input_series:
      - series: smcbandit_learning_held{job="j", partition="0", reason="clicks_silent"}
        values: 0x4 1x20
      - series: smcbandit_learning_held{job="j", partition="1", reason="misplaced_keys"}
        values: 1x25
    alert_rule_test:
      - eval_time: 8m
        alertname: SmcbanditClickFeedSilent
      - eval_time: 15m
        alertname: SmcbanditClickFeedSilent
        exp_alerts:
          - exp_labels: { job: j, partition: "0", severity: critical }
            exp_annotations:
              summary: Clicks have stopped on partition 0, while impressions flow.
              runbook: docs/runbook.md#smcbanditclickfeedsilent

  - name: conversions fall silent
    interval: 1m
    input_series:
      - series: smcbandit_learning_held{job="j", partition="0", reason="conversions_silent"}
        values: 0x4 1x30
      - series: smcbandit_learning_held{job="j", partition="1", reason="clicks_silent"}
        values: 1x35
    alert_rule_test:
      - eval_time: 15m
        alertname: SmcbanditConversionFeedSilent
      - eval_time: 25m
        alertname: SmcbanditConversionFeedSilent
        exp_alerts:
          - exp_labels: { job: j, partition: "0", severity: warning }
            exp_annotations:
              summary: Conversions have stopped on partition 0, while clicks flow.
              runbook: docs/runbook.md#smcbanditconversionfeedsilent

  - name: conversions lose their clicks, beside harmless repeats and many impressions
    interval: 10m
    input_series:
      - series: smcbandit_events_total{job="j", input="impressions"}
        values: 0+100000x100
      - series: smcbandit_events_total{job="j", input="conversions"}
        values: 0+10x100
      - series: smcbandit_rejected_events_total{job="j", reason="duplicate_conversion"}
        values: 0+50x100
      - series: smcbandit_rejected_events_total{job="j", reason="orphan_conversion"}
        values: 0+1x50 60+20x49
    alert_rule_test:
      - eval_time: 8h
        alertname: SmcbanditManyConversionsRejected
      - eval_time: 14h
        alertname: SmcbanditManyConversionsRejected
        exp_alerts:
          - exp_labels: { job: j, reason: orphan_conversion, severity: warning }
            exp_annotations:
              summary: Many conversions are rejected as orphan_conversion.
              runbook: docs/runbook.md#smcbanditmanyconversionsrejected

  - name: there is no room for more clicks
    interval: 1m
    input_series:
      - series: smcbandit_untracked_clicks_total{job="j", partition="0"}
        values: 0x20 0+5x30
    alert_rule_test:
      - eval_time: 20m
        alertname: SmcbanditClicksUntracked
      - eval_time: 45m
        alertname: SmcbanditClicksUntracked
        exp_alerts:
          - exp_labels: { job: j, partition: "0", severity: warning }
            exp_annotations:
              summary: Partition 0 has no room for more clicks, so their conversions are lost.
              runbook: docs/runbook.md#smcbanditclicksuntracked

  - name: keys are misplaced
    interval: 1m
    input_series:
      - series: smcbandit_learning_held{job="j", partition="0", reason="misplaced_keys"}
        values: 0x4 1x20
      - series: smcbandit_learning_held{job="j", partition="1", reason="clicks_silent"}
        values: 1x25
    alert_rule_test:
      - eval_time: 8m
        alertname: SmcbanditKeysMisplaced
      - eval_time: 15m
        alertname: SmcbanditKeysMisplaced
        exp_alerts:
          - exp_labels: { job: j, partition: "0", severity: critical }
            exp_annotations:
              summary: Partition 0 is getting the events of other partitions.
              runbook: docs/runbook.md#smcbanditkeysmisplaced

  - name: orphans rise from a few to many
    interval: 1m
    input_series:
      - series: smcbandit_events_total{job="j", input="clicks"}
        values: 0+100x150
      - series: smcbandit_rejected_events_total{job="j", reason="orphan_click"}
        values: 0+5x70 400+60x80
    alert_rule_test:
      - eval_time: 70m
        alertname: SmcbanditManyOrphanClicks
      - eval_time: 140m
        alertname: SmcbanditManyOrphanClicks
        exp_alerts:
          - exp_labels: { job: j, severity: warning }
            exp_annotations:
              summary: Many clicks match no impression.
              runbook: docs/runbook.md#smcbanditmanyorphanclicks

  - name: events that go to every partition are found on some, and later on few
    interval: 10m
    input_series:
      - series: smcbandit_events_total{job="j", input="clicks"}
        values: 0+1000x50 50500+500x49
      - series: smcbandit_broadcast_events_total{job="j", partition="0", input="clicks"}
        values: 0+1000x100
      - series: smcbandit_broadcast_events_total{job="j", partition="1", input="clicks"}
        values: 0x100
      - series: smcbandit_broadcast_found_total{job="j", partition="0", input="clicks"}
        values: 0+100x100
      - series: smcbandit_broadcast_found_total{job="j", partition="1", input="clicks"}
        values: 0+900x50 45400+400x49
      - series: smcbandit_events_total{job="j", input="conversions"}
        values: 0+50x50 2500x49
      - series: smcbandit_broadcast_events_total{job="j", partition="0", input="conversions"}
        values: 0+50x100
      - series: smcbandit_broadcast_events_total{job="j", partition="1", input="conversions"}
        values: 0x100
      - series: smcbandit_broadcast_found_total{job="j", partition="0", input="conversions"}
        values: 0x100
      - series: smcbandit_broadcast_found_total{job="j", partition="1", input="conversions"}
        values: 0+50x50 2500x49
    alert_rule_test:
      - eval_time: 8h
        alertname: SmcbanditManyOrphanClicks
      - eval_time: 8h
        alertname: SmcbanditManyConversionsRejected
      - eval_time: 14h
        alertname: SmcbanditManyOrphanClicks
        exp_alerts:
          - exp_labels: { job: j, severity: warning }
            exp_annotations:
              summary: Many clicks match no impression.
              runbook: docs/runbook.md#smcbanditmanyorphanclicks
      - eval_time: 14h
        alertname: SmcbanditManyConversionsRejected
        exp_alerts:
          - exp_labels: { job: j, reason: orphan_conversion, severity: warning }
            exp_annotations:
              summary: Many conversions are rejected as orphan_conversion.
              runbook: docs/runbook.md#smcbanditmanyconversionsrejected

  - name: a few fields are unreadable, and later many
    interval: 10m
    input_series:
      - series: smcbandit_events_total{job="j", input="clicks"}
        values: 0+1000x30
      - series: smcbandit_unreadable_fields_total{job="j", input="clicks"}
        values: 0+5x15 200+100x14
      - series: smcbandit_router_events_total{job="r", input="conversions"}
        values: 0+10x30
      - series: smcbandit_router_unreadable_fields_total{job="r", input="conversions"}
        values: 0x15 10+10x14
    alert_rule_test:
      - eval_time: 2h
        alertname: SmcbanditFieldsUnreadable
      - eval_time: 4h
        alertname: SmcbanditFieldsUnreadable
        exp_alerts:
          - exp_labels: { job: j, input: clicks, severity: warning }
            exp_annotations:
              summary: Many clicks have a field that cannot be used.
              runbook: docs/runbook.md#smcbanditfieldsunreadable
          - exp_labels: { job: r, input: conversions, severity: warning }
            exp_annotations:
              summary: Many conversions have a field that cannot be used.
              runbook: docs/runbook.md#smcbanditfieldsunreadable

  - name: events turn invalid, beside harmless repeats
    interval: 1m
    input_series:
      - series: smcbandit_events_total{job="j", input="impressions"}
        values: 0+1000x80
      - series: smcbandit_rejected_events_total{job="j", reason="invalid"}
        values: 0+5x40 300+100x40
      - series: smcbandit_rejected_events_total{job="j", reason="duplicate_impression"}
        values: 0+500x80
    alert_rule_test:
      - eval_time: 40m
        alertname: SmcbanditManyRejectedEvents
      - eval_time: 75m
        alertname: SmcbanditManyRejectedEvents
        exp_alerts:
          - exp_labels: { job: j, reason: invalid, severity: warning }
            exp_annotations:
              summary: Many events are rejected as invalid.
              runbook: docs/runbook.md#smcbanditmanyrejectedevents

  - name: a router stops understanding the events
    interval: 1m
    input_series:
      - series: smcbandit_router_events_total{job="j", input="impressions"}
        values: 0+1000x40 40000x40
      - series: smcbandit_router_rejected_events_total{job="j", reason="invalid"}
        values: 0+5x40 300+1000x40
    alert_rule_test:
      - eval_time: 40m
        alertname: SmcbanditRouterRejecting
      - eval_time: 75m
        alertname: SmcbanditRouterRejecting
        exp_alerts:
          - exp_labels: { job: j, reason: invalid, severity: warning }
            exp_annotations:
              summary: The routers reject many events as invalid.
              runbook: docs/runbook.md#smcbanditrouterrejecting

  - name: the routers keep up, and then do not
    interval: 1m
    input_series:
      - series: smcbandit_router_lag_records{job="j", partition="0"}
        values: 20000x20 20000+5000x30
    alert_rule_test:
      - eval_time: 20m
        alertname: SmcbanditRouterLagGrowing
      - eval_time: 40m
        alertname: SmcbanditRouterLagGrowing
        exp_alerts:
          - exp_labels: { job: j, severity: warning }
            exp_annotations:
              summary: The routers are falling further behind.
              runbook: docs/runbook.md#smcbanditrouterlaggrowing

  - name: the disk keeps failing, and the mirror fails once
    interval: 1m
    input_series:
      - series: smcbandit_checkpoint_failures_total{job="j", instance="a", store="disk"}
        values: 0+2x30
      - series: smcbandit_checkpoint_failures_total{job="j", instance="a", store="mirror"}
        values: 0x10 1x20
    alert_rule_test:
      - eval_time: 8m
        alertname: SmcbanditCheckpointsFailing
      - eval_time: 14m
        alertname: SmcbanditCheckpointsFailing
        exp_alerts:
          - exp_labels: { job: j, instance: a, store: disk, severity: warning }
            exp_annotations:
              summary: a cannot write checkpoints to the disk.
              runbook: docs/runbook.md#smcbanditcheckpointsfailing

  - name: one filter collapses, beside an idle one and one with no particles
    interval: 1m
    input_series:
      - series: smcbandit_effective_sample_size{job="j", campaign="c"}
        values: 40x20 3x80
      - series: smcbandit_particles{job="j", campaign="c"}
        values: 64x100
      - series: smcbandit_resamples_total{job="j", campaign="c"}
        values: 0+1x100
      - series: smcbandit_effective_sample_size{job="j", campaign="idle"}
        values: 3x100
      - series: smcbandit_particles{job="j", campaign="idle"}
        values: 64x100
      - series: smcbandit_resamples_total{job="j", campaign="idle"}
        values: 7x100
      - series: smcbandit_effective_sample_size{job="j", campaign="beta"}
        values: 0x100
      - series: smcbandit_particles{job="j", campaign="beta"}
        values: 0x100
    alert_rule_test:
      - eval_time: 45m
        alertname: SmcbanditParticleCollapse
      - eval_time: 90m
        alertname: SmcbanditParticleCollapse
        exp_alerts:
          - exp_labels: { job: j, campaign: c, severity: warning }
            exp_annotations:
              summary: The filter of campaign c rests on very few particles.
              runbook: docs/runbook.md#smcbanditparticlecollapse

  - name: ad servers stop following, beside a campaign with no traffic
    interval: 1m
    input_series:
      - series: smcbandit_mismatch_ratio{job="j", campaign="c"}
        values: 0.05x40 0.5x50
      - series: smcbandit_impressions_total{job="j", campaign="c"}
        values: 0+100x90
      - series: smcbandit_mismatch_ratio{job="j", campaign="over"}
        values: 0.5x90
      - series: smcbandit_impressions_total{job="j", campaign="over"}
        values: 9x90
    alert_rule_test:
      - eval_time: 45m
        alertname: SmcbanditTrafficMismatch
      - eval_time: 80m
        alertname: SmcbanditTrafficMismatch
        exp_alerts:
          - exp_labels: { job: j, campaign: c, severity: warning }
            exp_annotations:
              summary: Campaign c is not served as its decisions say.
              runbook: docs/runbook.md#smcbandittrafficmismatch

  - name: a decision fails once, and later for good
    interval: 1m
    input_series:
      - series: smcbandit_unpublished_campaigns{job="j", partition="0"}
        values: 0x5 1 0x10 2x20
    alert_rule_test:
      - eval_time: 12m
        alertname: SmcbanditDecisionsUnpublished
      - eval_time: 30m
        alertname: SmcbanditDecisionsUnpublished
        exp_alerts:
          - exp_labels: { job: j, partition: "0", severity: critical }
            exp_annotations:
              summary: Some decisions of partition 0 do not reach Kafka.
              runbook: docs/runbook.md#smcbanditdecisionsunpublished

  - name: a backlog holds half of the memory, and then traffic outgrows it
    interval: 1m
    input_series:
      - series: smcbandit_memory_used_bytes{job="j", instance="w"}
        values: 550x30 800x30
      - series: smcbandit_memory_budget_bytes{job="j", instance="w"}
        values: 1000x61
    alert_rule_test:
      - eval_time: 30m
        alertname: SmcbanditMemoryNearlyFull
      - eval_time: 50m
        alertname: SmcbanditMemoryNearlyFull
        exp_alerts:
          - exp_labels: { job: j, instance: w, severity: warning }
            exp_annotations:
              summary: w is near the end of its memory budget.
              runbook: docs/runbook.md#smcbanditmemorynearlyfull

  - name: a server loses Kafka for a minute, and later for good; another's decisions expire
    interval: 1m
    input_series:
      - series: smcbandit_server_kafka_up{job="j", instance="s"}
        values: 1x5 0 1x5 0x10
      - series: smcbandit_server_choices_total{job="j", instance="t", source="stale"}
        values: 0x12 100+100x10
    alert_rule_test:
      - eval_time: 7m
        alertname: SmcbanditServerCutOff
      - eval_time: 20m
        alertname: SmcbanditServerCutOff
        exp_alerts:
          - exp_labels: { job: j, instance: s, severity: critical }
            exp_annotations:
              summary: Server s gets no new decisions, or cannot write events.
              runbook: docs/runbook.md#smcbanditservercutoff
          - exp_labels: { job: j, instance: t, severity: critical }
            exp_annotations:
              summary: Server t gets no new decisions, or cannot write events.
              runbook: docs/runbook.md#smcbanditservercutoff

  - name: a bot is rate-limited, and then a whole CDN is
    interval: 1m
    input_series:
      - series: smcbandit_server_requests_total{job="j", listener="public", path="/v1/impressions", code="202"}
        values: 0+1000x60
      - series: smcbandit_server_requests_total{job="j", listener="public", path="/v1/impressions", code="429"}
        values: 0+20x30 800+200x30
      - series: smcbandit_server_requests_total{job="j", listener="public", path="/v1/decisions/{key}", code="404"}
        values: 0+1000x60
    alert_rule_test:
      - eval_time: 30m
        alertname: SmcbanditServerRefusingEvents
      - eval_time: 55m
        alertname: SmcbanditServerRefusingEvents
        exp_alerts:
          - exp_labels: { job: j, listener: public, severity: warning }
            exp_annotations:
              summary: The public listener refuses many of the events that it is sent.
              runbook: docs/runbook.md#smcbanditserverrefusingevents
