# yaml-language-server: $schema=editor/patterns.json

# namespace/name
gateway_route:
  pattern: '[a-z0-9-]+(/[a-z0-9.-]+)?'
  max_len: 128

# One CamelCase word, such as NoHealthyBackend.
gateway_reason:
  pattern: '[A-Z][A-Za-z0-9]*'
  max_len: 32

model_name:
  pattern: '[A-Za-z0-9._:/@-]+'
  max_len: 128
