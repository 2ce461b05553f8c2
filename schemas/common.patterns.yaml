# yaml-language-server: $schema=editor/patterns.json
# Formats that belong to no one platform.

# A snake_case word from a set that grows with the emitter's releases, such as an outcome or a reason.
code:
  pattern: '[a-z][a-z0-9_]*'
  max_len: 48

# An identifier whose form another party chooses. Most are UUIDs.
opaque_id:
  pattern: '[A-Za-z0-9._:@/+=~-]+'
  max_len: 256

prefixed_sha256:
  pattern: 'sha256:[0-9a-f]{64}'
  max_len: 71

uuid_or_ulid:
  pattern: '[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-7][0-9A-HJKMNP-TV-Z]{25}'
  max_len: 36

# The name of a Model Context Protocol tool.
tool_name:
  pattern: '[A-Za-z0-9_.-]+'
  max_len: 128
