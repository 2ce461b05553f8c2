# yaml-language-server: $schema=editor/patterns.json
# Matrix identifiers. [!-~] is any visible ASCII character, and [!-9;-~] is the same without the colon.

# A host name or address, with an optional port.
server_name:
  pattern: '([A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?'
  max_len: 255

# Other servers' accounts may have capitals and punctuation in their names.
matrix_user_id:
  pattern: '@[!-9;-~]+:([A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?'
  max_len: 255

# An account on this deployment's own server.
matrix_local_user_id:
  pattern: '@[a-z0-9._=/+-]+:[A-Za-z0-9.-]+'
  max_len: 255

# Usually 43 base64url characters. In the oldest room versions the sender's server chooses the ID, and a record
# without its event ID is rejected, so any visible character passes.
matrix_event_id:
  pattern: '\$[!-~]+'
  max_len: 255

# Rooms of version 12 and later have no server part.
matrix_room_id:
  pattern: '![!-9;-~]+(:([A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?)?'
  max_len: 255

matrix_room_alias:
  pattern: '#[!-9;-~]+:([A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?'
  max_len: 255
