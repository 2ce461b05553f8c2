# yaml-language-server: $schema=editor/schema.json
# No field is required, because a refusal may name neither a job nor an approval.
name: fgentic.tool_approval.v1
purpose: >-
  A person's decision on an agent's use of a guarded tool, the use of that approval, or a refused attempt to use one.
match: {log_stream: audit, audit_schema: fgentic.tool_approval.v1}
lookup: [job_id, approval_id]
event_time: time

fields:
  time:
    type: timestamp
    why: When the approval was decided, used or refused.
  msg:
    type: enum
    values: [tool approval decided, tool approval consumed, tool approval denied]
    proposed: true
    why: Tells a decision from a use and from a refusal. Only the wording for a use is documented.
  job_id:
    type: sha256
    personal: true
    why: The delegation job that wanted the tool. It may be empty if the approval was unknown.
  approval_id:
    type: opaque_id
    personal: true
    proposed: true
    why: Ties the use of an approval to the decision that granted it.
  tool:
    type: tool_name
    proposed: true
    why: Which tool the approval covers. Its arguments are not kept.
  requester:
    type: matrix_user_id
    personal: true
    proposed: true
    why: Who asked for the work that needed the tool.
  approver:
    type: matrix_user_id
    personal: true
    proposed: true
    why: Who decided.
  decision:
    type: code
    why: Whether the person chose approve or reject.
  reason:
    type: code
    why: Why an attempt to use an approval was refused.

ignore: [level]
forbid: [capability, capability_token, token, arguments, prompt, result, err, error]

examples:
  admit:
    - >-
      {"time": "2026-09-08T14:21:07.318402551Z", "level": "INFO", "msg": "tool approval denied", "log_stream": "audit",
      "audit_schema": "fgentic.tool_approval.v1",
      "approval_id": "bf88b9a6aed03bcf2bdb0bcfe6e4c50ff96c2828e3f13e8ac8c33106b9e02676",
      "job_id": "e920242ba0debe2e17b0efdd414e937fb7a5e643e409b7d2ae6dbd4a233caf1c", "tool": "k8s_scale",
      "requester": "@dana:corp.example", "approver": "@emil:corp.example", "decision": "approve", "reason": "invalid"}
    - >-
      {"log_stream": "audit", "audit_schema": "fgentic.tool_approval.v1", "job_id": "", "reason": "store_error"}
  refuse:
    - withheld: [capability, arguments]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.tool_approval.v1",
        "job_id": "e920242ba0debe2e17b0efdd414e937fb7a5e643e409b7d2ae6dbd4a233caf1c", "capability": "c-1",
        "arguments": {"replicas": 0}}
    - withheld: [tool]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.tool_approval.v1", "tool": "please summarise the merger plan"}
