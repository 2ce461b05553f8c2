# yaml-language-server: $schema=editor/schema.json
name: kubernetes.audit.v1
purpose: >-
  One stage of a request to the Kubernetes API server, from its audit log. Query strings, bodies and error texts are
  never kept.
parse:
  - {key: requestURI, format: url}
match: {kind: Event, apiVersion: audit.k8s.io/v1}
# Another version, or a line cut short, is then a rejection and not noise.
marker: apiVersion
lookup: [username, name, audit_id]
event_time: time

fields:
  time:
    from: requestReceivedTimestamp
    type: timestamp
    why: When the API server received the request.
  stage_time:
    from: stageTimestamp
    type: timestamp
    why: When the request reached this stage, which shows how long a session in a container lasted.
  audit_id:
    from: auditID
    type: uuid
    why: Groups the stages of one request. A client can choose it, so it is not proof of identity.
  stage:
    type: enum
    values: [RequestReceived, ResponseStarted, ResponseComplete, Panic]
    why: How far the request had got. Only ResponseComplete can show an applied change.
  audit_level:
    from: level
    type: enum
    values: [None, Metadata, Request, RequestResponse]
    why: How much the API server logged. Above Metadata, its own file holds request bodies.
  verb:
    type: code
    why: What was attempted, such as create, patch, delete or get.
  username:
    from: [user, username]
    type: name
    personal: true
    why: Who made the request, a person or a service account.
  user_groups:
    from: [user, groups]
    type: name
    list: {max_items: 256}
    personal: true
    why: The groups whose rights the caller held.
  impersonated_username:
    from: [impersonatedUser, username]
    type: name
    personal: true
    why: Whose identity the caller assumed, if anyone's.
  impersonated_groups:
    from: [impersonatedUser, groups]
    type: name
    list: {max_items: 256}
    personal: true
    why: The groups whose rights the caller assumed, such as system:masters.
  peer_ip:
    from: [sourceIPs, [last]]
    type: ip
    personal: true
    why: The address that the API server itself saw, which a client can't forge. It may be a proxy's.
  source_ips:
    from: sourceIPs
    type: ip
    list: {max_items: 8}
    personal: true
    why: The first addresses that the request claims to have come through. A client can forge all but peer_ip.
  api_group:
    from: [objectRef, apiGroup]
    type: kubernetes_dns_name
    why: Tells apart kinds of object that have the same name.
  resource:
    from: [objectRef, resource]
    type: kubernetes_dns_label
    why: The kind of object, such as secrets.
  subresource:
    from: [objectRef, subresource]
    type: kubernetes_dns_label
    why: The part of the object that was used, such as exec for a command in a container.
  namespace:
    from: [objectRef, namespace]
    type: kubernetes_dns_label
    why: The object's namespace. Null for an object that belongs to the whole cluster.
  name:
    from: [objectRef, name]
    type: name
    max_len: 253
    why: Which object was read or changed.
  path:
    from: [requestURI, path]
    unless: objectRef
    type: name
    why: What a request that has no object asked for, such as /metrics or /debug/pprof/heap.
  response_code:
    from: [responseStatus, code]
    type: int
    min: 0
    max: 999
    why: Whether the request succeeded, as an HTTP status.
  authorization_decision:
    from: [annotations, authorization.k8s.io/decision]
    type: enum
    values: [allow, forbid]
    why: Tells a refusal for lack of rights from any other.

ignore: [
  [user, uid], [user, extra], impersonatedUser, authenticationMetadata,
  [objectRef, apiVersion], [objectRef, uid], [objectRef, resourceVersion],
  # Content that ordinary events carry, such as the arguments of a command. It is dropped, and is no sign of drift.
  userAgent, responseStatus, annotations]
forbid: [requestObject, responseObject]

examples:
  admit:
    - >-
      {"kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Metadata",
      "auditID": "9e92aa27-5478-48da-b07d-9cc5a85be582", "stage": "ResponseComplete",
      "requestURI": "/apis/apps/v1/namespaces/shop/deployments/api/scale", "verb": "patch",
      "user": {"username": "oidc:dana@corp.example", "groups": ["platform-admins", "system:authenticated"]},
      "impersonatedUser": {"username": "system:serviceaccount:shop:deployer"}, "sourceIPs": ["192.0.2.17",
      "2001:db8::5"], "userAgent": "kubectl/v1.34.1", "objectRef": {"resource": "deployments", "namespace": "shop",
      "name": "api", "apiGroup": "apps", "apiVersion": "v1", "subresource": "scale"}, "responseStatus": {"metadata": {},
      "code": 200}, "requestReceivedTimestamp": "2026-09-08T07:40:18.330942Z",
      "stageTimestamp": "2026-09-08T07:40:18.351077Z", "annotations": {"authorization.k8s.io/decision": "allow"}}
    - >-
      {"kind": "Event", "apiVersion": "audit.k8s.io/v1", "verb": "get", "requestURI": "/debug/pprof/heap?debug=1",
      "user": {"username": "Zoé Roux", "groups": ["Domain Users"]},
      "impersonatedUser": {"username": "nobody", "groups": ["system:masters"]}}
  refuse:
    - withheld: [requestObject]
      line: >-
        {"kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Request",
        "requestObject": {"stringData": {"password": "swordfish"}}}
    - withheld: [audit_id]
      line: >-
        {"kind": "Event", "apiVersion": "audit.k8s.io/v1", "auditID": "please summarise the merger plan"}
    - withheld: [source_ips]
      line: >-
        {"kind": "Event", "apiVersion": "audit.k8s.io/v1", "sourceIPs": ["please summarise the merger plan",
        "192.0.2.17"]}
    - rejected: unknown_schema
      line: >-
        {"kind": "Event", "apiVersion": "audit.k8s.io/v2"}
