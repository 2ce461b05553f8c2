# yaml-language-server: $schema=editor/patterns.json

# Whom an agent works for: a Matrix user, an ActivityPub actor's URL or a machine client.
caller_id:
  pattern: '[!-~]+'
  max_len: 512

# An agent's namespace and name, as in kagent__NS__runbooks.
kagent_agent:
  pattern: '[A-Za-z0-9_.-]+'
  max_len: 128
