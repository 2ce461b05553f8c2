# EKS with the Pod Identity agent. deploy/terraform/aws ties its roles to the chart's ServiceAccounts.
# Also set env.AWS_REGION to the bucket's region.
env:
  # A pod with no identity of its own must fail, and not borrow the node's.
  AWS_EC2_METADATA_DISABLED: "true"
agent:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          # Fargate runs no DaemonSets.
          - matchExpressions: [{key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}]
networkPolicy:
  identity:
    - to: [{ipBlock: {cidr: 169.254.170.23/32}}, {ipBlock: {cidr: "fd00:ec2::23/128"}}]
      ports: [{port: 80}]
