# yaml-language-server: $schema=editor/schema.json
name: keycloak.event.v1
purpose: >-
  One user event or admin event from Keycloak's jboss-logging listener. Tokens, redirect addresses, representations and
  error texts are never kept.

parse:
  # --log-console-output=json
  - format: json
  # The default console format. The groups have the names of the JSON keys.
  - format: pattern
    contains: "[org.keycloak.events]"
    pattern: |-
      (?x)
      (?<timestamp>[0-9-]{10}\x20[0-9:,]{12}) \x20 [A-Z]+ \x20+
      \[ (?<loggerName>[^\]]+) \] \x20\( [^)]* \)\x20 (?<message>.*)
  # Keycloak quotes every value, and escapes the quotes in it but not the backslashes.
  - {key: message, format: pairs, separator: ", ", escapes: quote, contains: "realmId="}
  # Older releases quote none.
  - {key: message, format: pairs, separator: ", ", escapes: none, contains: "realmId="}

match:
  loggerName: org.keycloak.events
  message: {realmId: {$present: true}}
lookup: [username, user_id, ip_address]
event_time: time

fields:
  time:
    from: timestamp
    type: timestamp
    zone: UTC
    why: When Keycloak logged the event. The text format names no zone, and Keycloak's image runs in UTC.
  event_type:
    from: [message, type]
    type: pattern
    pattern: '[A-Z][A-Z0-9_]*'
    max_len: 64
    why: What a user did, such as LOGIN or UPDATE_PASSWORD. It ends in _ERROR if that failed. Null for an admin event.
  operation_type:
    from: [message, operationType]
    type: enum
    values: [CREATE, UPDATE, DELETE, ACTION]
    other: OTHER
    why: What an administrator did. Null for a user event.
  realm_id:
    from: [message, realmId]
    type: name
    null_if: "null"
    why: The realm of whoever acted.
  realm_name:
    from: [message, realmName]
    type: name
    null_if: "null"
    why: The same realm, by the name that people know.
  client_id:
    from: [message, clientId]
    type: name
    null_if: "null"
    why: The application through which they acted. After a failure, it is only what the caller claimed.
  user_id:
    from: [message, userId]
    type: name
    null_if: "null"
    personal: true
    why: Who acted. Null if no such user exists.
  username:
    from: [message, username]
    type: name
    null_if: "null"
    personal: true
    why: The name that was given to log in, even if no user has it.
  impersonator:
    from: [message, impersonator]
    type: name
    null_if: "null"
    personal: true
    why: The administrator who acted as this user, if one did.
  identity_provider:
    from: [message, identity_provider]
    type: name
    null_if: "null"
    why: The other provider that vouched for the user, if one did.
  session_id:
    from: [message, sessionId]
    type: opaque_id
    null_if: "null"
    personal: true
    why: Joins a login to what followed it, and to its logout.
  ip_address:
    from: [message, ipAddress]
    type: ip
    null_if: "null"
    personal: true
    why: Where the request came from. Behind a proxy, it is the proxy's unless Keycloak has --proxy-headers.
  resource_type:
    from: [message, resourceType]
    type: name
    max_len: 64
    null_if: "null"
    why: The kind of thing that an administrator changed, such as USER or REALM_ROLE_MAPPING.
  resource_path:
    from: [message, resourcePath]
    type: name
    null_if: "null"
    personal: true
    why: Which thing they changed.
  failed:
    from: [message, error]
    type: present
    why: Whether the attempt failed.
  error_code:
    from: [message, error]
    type: enum
    values: [
      client_disabled, client_not_found, consent_denied, different_user_authenticated, email_in_use,
      email_send_failed, expired_code, identity_provider_error, identity_provider_login_failure, invalid_client,
      invalid_client_credentials, invalid_code, invalid_code_verifier, invalid_email, invalid_redirect_uri,
      invalid_registration, invalid_request, invalid_saml_response, invalid_signature, invalid_token,
      invalid_user_credentials, not_allowed, not_logged_in, password_rejected, pkce_verification_failed, realm_disabled,
      rejected_by_user, resolve_required_actions, session_expired, ssl_required, user_disabled, user_not_found,
      user_session_not_found, user_temporarily_disabled, username_in_use, username_missing]
    other: other
    why: Why it failed, if Keycloak gave one of these fixed codes.

# An event's other details differ with its type. They are dropped, and are no sign of drift.
ignore: [
  message, sequence, level, loggerClassName, threadName, threadId, mdc, ndc, hostName, processName, processId]

examples:
  admit:
    - >-
      2026-09-08 07:40:18,330 WARN  [org.keycloak.events] (executor-thread-3) type="LOGIN_ERROR",
      realmId="5f0c2d1e-7a34-4b89-9c60-e1d2f3a4b5c6", realmName="corp", clientId="shop", userId="null",
      ipAddress="192.0.2.7", error="user_not_found", auth_method="openid-connect",
      redirect_uri="https://shop.example/?next=1", username="CORP\tom"
    - >-
      {"timestamp": "2026-09-08T09:40:18.330942+02:00", "sequence": 912, "loggerName": "org.keycloak.events",
      "level": "INFO", "message": "operationType=\"CREATE\", realmId=\"master\", clientId=\"admin-cli\",
      userId=\"0b9c1f6e-3a52-4d07-8e41-6f2d7c95a3b8\", ipAddress=\"2001:db8:0:0:0:0:0:5\",
      resourceType=\"REALM_ROLE_MAPPING\", resourcePath=\"users/d47a20c3/role-mappings/realm\"", "mdc": {}}
    - >-
      2026-09-08 07:40:18,330 INFO  [org.keycloak.events] (executor-thread-3) type=LOGIN, realmId=corp, clientId=shop,
      userId=0b9c1f6e-3a52-4d07-8e41-6f2d7c95a3b8, ipAddress=192.0.2.7, username=dana
  refuse:
    - withheld: [username]
      line: >-
        2026-09-08 07:40:18,330 WARN  [org.keycloak.events] (executor-thread-3) type="LOGIN_ERROR", realmId="corp",
        username="please summarise the merger plan"
    - noise: true
      line: >-
        2026-09-08 07:40:18,330 WARN  [org.keycloak.services] (executor-thread-3) [org.keycloak.events] (x)
        type="LOGIN", realmId="corp", username="dana"
    - rejected: wrong_format
      line: '07:40:18 WARN [org.keycloak.events] type="LOGIN_ERROR", realmId="corp"'
