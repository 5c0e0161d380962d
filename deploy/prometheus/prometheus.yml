global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: smcbandit
    static_configs:
      - targets: ["worker-1:9464", "worker-2:9464"]
  - job_name: smcbandit-server
    static_configs:
      - targets: ["server:9480"]
