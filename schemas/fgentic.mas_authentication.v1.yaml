# yaml-language-server: $schema=editor/schema.json
name: fgentic.mas_authentication.v1
purpose: >-
  One successful sign-in through the Matrix Authentication Service. Failed attempts leave no record.
# The record does not name its schema, so its source must admit this one alone.
on_violation: reject
unique: [authentication_id]
lookup: [matrix_user, authentication_id]
event_time: occurred_at

fields:
  occurred_at:
    type: timestamp
    why: When the person signed in.
  authentication_id:
    type: uuid_or_ulid
    required: true
    personal: true
    why: Identifies the sign-in, so that it counts once.
  session_id:
    type: uuid_or_ulid
    personal: true
    why: Groups the sign-ins of one browser session.
  matrix_user:
    type: matrix_local_user_id
    personal: true
    why: Who signed in. It joins to that account's administrative actions.
  method:
    type: enum
    values: [password, upstream_oidc]
    why: Whether single sign-on or a local password was used. A password marks emergency access.
  upstream_provider_id:
    type: uuid_or_ulid
    why: Which identity provider vouched for the person. Null for a password.

forbid: [password, hashed_password, email, display_name, ip, user_agent, cookie, code, access_token, refresh_token,
         query, redirect_uri, client_secret]

examples:
  admit:
    - >-
      {"occurred_at": "2026-09-08T06:58:12.40981Z", "authentication_id": "1433725c-b799-4173-81b3-30fba2f9caea",
      "session_id": "9dc1bbc5-8f86-45b1-bc78-4d7867da83a1", "matrix_user": "@dana:corp.example",
      "method": "upstream_oidc", "upstream_provider_id": "01J9ZK4V7QH2M8XW3T6RBN5CDE"}
    - >-
      {"authentication_id": "1433725c-b799-4173-81b3-30fba2f9caea", "matrix_user": "@breakglass:corp.example",
      "method": "password"}
  refuse:
    - rejected: forbidden_key
      line: >-
        {"authentication_id": "1433725c-b799-4173-81b3-30fba2f9caea", "email": "dana@corp.example"}
    - rejected: invalid_field
      line: >-
        {"authentication_id": "1433725c-b799-4173-81b3-30fba2f9caea", "matrix_user": "Dana"}
    - rejected: missing_field
      line: >-
        {"matrix_user": "@dana:corp.example"}
