# yaml-language-server: $schema=editor/schema.json
# Every key is a proposal, so none is required: a wrong guess shows as drift and does not cost the record.
name: fgentic.knowledge_retrieval.v1
purpose: >-
  One search of the organisation's documents by an agent, with the permissions that applied. Neither the query nor the
  results are kept.
match: {log_stream: audit, audit_schema: fgentic.knowledge_retrieval.v1}
lookup: [delegation_id]
event_time: time

fields:
  time:
    type: timestamp
    proposed: true
    why: When the search was logged.
  delegation_id:
    type: sha256
    personal: true
    proposed: true
    why: Joins the search to its delegation job. For an OAuth caller it is random, and joins to nothing.
  identity_kind:
    type: code
    proposed: true
    why: Whether the caller was a Matrix user, a relayed user or a machine client.
  subject_sha256:
    type: sha256
    personal: true
    proposed: true
    why: A digest of whose permissions applied. It can confirm a guess at the person.
  audience_sha256:
    type: sha256
    personal: true
    proposed: true
    why: A digest of who could see the answer, which shows whether two searches had the same audience.
  allowed_classifications:
    type: code
    list: {max_items: 8, separator: ","}
    proposed: true
    why: Which classes of document the search was allowed to return.
  corpus:
    type: pattern
    pattern: '[A-Za-z0-9._-]+'
    max_len: 64
    proposed: true
    why: Which collection of documents was searched.
  chunk_count:
    type: int
    min: 0
    proposed: true
    why: How many passages were disclosed to the agent.
  outcome:
    type: code
    proposed: true
    why: Whether the search succeeded.
  started_at:
    type: timestamp
    proposed: true
    why: When the search began, and so which permissions were current.
  completed_at:
    type: timestamp
    proposed: true
    why: When the search ended.

ignore: [level, msg]
forbid: [query, prompt, chunks, citations, text, identity, authorization, room_id, users, groups, err, error]

examples:
  admit:
    - >-
      {"time": "2026-09-08T14:21:07.318402551Z", "level": "INFO", "msg": "permission-aware retrieval completed",
      "log_stream": "audit", "audit_schema": "fgentic.knowledge_retrieval.v1",
      "delegation_id": "e920242ba0debe2e17b0efdd414e937fb7a5e643e409b7d2ae6dbd4a233caf1c", "identity_kind": "matrix",
      "subject_sha256": "912f687dfe68f9d68e0b65295e569789816c7c1a669034ee521630bc2155228c",
      "audience_sha256": "9d0e8006946c20f9814c81394f16ea26da9a0eb31780e4e604e3474a680b6f55",
      "allowed_classifications": ["approved_non_public", "public"], "corpus": "operations-wiki", "chunk_count": 6,
      "outcome": "ok", "started_at": "2026-09-08T14:21:05.0114Z", "completed_at": "2026-09-08T14:21:05.2871Z"}
    # The classes may also come as one string.
    - >-
      {"log_stream": "audit", "audit_schema": "fgentic.knowledge_retrieval.v1",
      "allowed_classifications": "approved_non_public,public"}
  refuse:
    - withheld: [query]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.knowledge_retrieval.v1",
        "delegation_id": "e920242ba0debe2e17b0efdd414e937fb7a5e643e409b7d2ae6dbd4a233caf1c",
        "query": "please summarise the merger plan"}
    - withheld: [corpus]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.knowledge_retrieval.v1",
        "corpus": "please summarise the merger plan"}
