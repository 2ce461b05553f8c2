# yaml-language-server: $schema=editor/patterns.json
# Formats that several Fgentic streams share.

# The account name under which an agent appears in chat, such as agent-runbooks.
ghost_name:
  pattern: '[a-z0-9._=/+-]+'
  max_len: 128

# A path in the cluster, a URL with no user, query or fragment, or a fediverse handle.
agent_address:
  pattern: '/api/a2a/[a-z0-9-]+/[a-z0-9.-]+|https?://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(/[A-Za-z0-9._~%/:@+=-]*)?|acct:[A-Za-z0-9._~-]+@[A-Za-z0-9.-]+(:[0-9]{1,5})?'
  max_len: 256

# A digest behind v2: or v3:. Jobs stored by older bridges may have another short prefix, or none.
target_fingerprint:
  pattern: '(v[0-9]{1,2}:|sha256:)?[0-9a-f]{64}'
  max_len: 71
