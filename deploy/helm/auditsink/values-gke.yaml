# GKE Standard with Workload Identity. deploy/terraform/gcp grants the rights straight to the chart's ServiceAccounts.
# Autopilot refuses the writable hostPath that holds the agent's state.
agent:
  priorityQuota: true
networkPolicy:
  identity:
    # GKE's metadata server, with Dataplane V2 and with Calico.
    - to: [{ipBlock: {cidr: 169.254.169.254/32}}]
      ports: [{port: 80}]
    - to: [{ipBlock: {cidr: 169.254.169.252/32}}]
      ports: [{port: 988}]
