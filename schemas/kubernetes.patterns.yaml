# yaml-language-server: $schema=editor/patterns.json

kubernetes_dns_label:
  pattern: '[a-z0-9][a-z0-9-]*'
  max_len: 63

kubernetes_dns_name:
  pattern: '[a-z0-9][a-z0-9.-]*'
  max_len: 253

# A user or a group in plain ASCII: a service account, an email address, an OIDC subject or a cloud role.
kubernetes_subject:
  pattern: '[A-Za-z0-9._:@/#|+=,-]+'
  max_len: 256
