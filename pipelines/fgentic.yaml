# yaml-language-server: $schema=../schemas/editor/pipeline.json
# Fgentic's audit streams. docs/fgentic.md explains each binding, and what is left out.
schemas: ../schemas

sources:
  - pods: {namespace: bridge, pod: "matrix-a2a-bridge-*", container: bridge}
    admit:
      - fgentic.delegation.v1
      - fgentic.delegation_ledger.v1
      - fgentic.appservice_transaction.v1
      - fgentic.tool_approval.v1
      - fgentic.managed_room_invite.v1
      - fgentic.room_token_budget.v1
      - fgentic.agent_card.v1

  - pods: {namespace: activitypub, pod: "activitypub-agent-gateway-*", container: gateway}
    admit: [fgentic.ap.delegation.v1]

  # The namespace and the container's name are assumed. Check them against the deployment.
  - pods: {namespace: knowledge, pod: "knowledge-retrieval-*", container: knowledge-retrieval}
    admit: [fgentic.knowledge_retrieval.v1]

  - pods: {namespace: agentgateway-system, pod: "agentgateway-proxy-*", container: agentgateway}
    admit: [fgentic.mcp_tool_call.v1, agentgateway.llm.v1, agentgateway.a2a.v1]

  # CloudNativePG may write its log to either stream.
  - pods: {namespace: postgres, pod: "platform-pg-*", container: postgres, stream: "*"}
    admit: [cnpg.pgaudit.v1]

  - pods: {namespace: matrix-group-sync, pod: "matrix-group-sync-*", container: reconciler}
    admit: [fgentic.group_sync.v1]

  # On the receipt signer's volume. It is never rotated.
  - files: {path: /var/lib/usage-receipts/receipts.jsonl, rotated: []}
    admit: [fgentic.usage-receipt.v1]

  - import: true
    admit: [kagent.session.v1, kagent.task.v1, fgentic.ledger_row.v1]

archive:
  url: ../archive
  lock: compliance
  retention_days: 90
