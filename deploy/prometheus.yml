global:
  scrape_interval: 5s

scrape_configs:
  - job_name: queuesvc
    metrics_path: /metrics
    authorization:
      credentials_file: /secrets/token
    # The name has one address for each replica. On Kubernetes, use the headless Service's name.
    dns_sd_configs:
      - names: [daemon]
        type: A
        port: 8080
        refresh_interval: 10s
