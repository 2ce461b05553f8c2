apiVersion: v2
name: auditsink
description: Keeps approved audit records from pod logs in a locked, signed Parquet archive
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [audit, compliance, parquet]
