# `smcbandit serve`. List it beside the workers' base, whose settings it reads: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - pairs:
      app.kubernetes.io/name: smcbandit-server
    includeSelectors: true

resources:
  - servers.yaml
  - services.yaml
  - disruption-budget.yaml
