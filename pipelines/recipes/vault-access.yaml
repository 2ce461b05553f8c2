purpose: Who used the Vault paths that start with a prefix in a period, from where, and whether Vault let them.
requires: [vault.audit.v1]

parameters:
  prefix: {type: text, why: "The start of the paths, such as secret/data/shop/."}
  since: {type: timestamp, why: The start of the period.}
  until: {type: timestamp, why: "The end of the period, which is not part of it."}

steps:
  responses:
    sql: |
      select * from vault_audit_v1
      where entry_type = 'response' and coalesce(time, sink_time) >= $since and coalesce(time, sink_time) < $until
  requests:
    title: Requests
    into: [requests]
    sql: |
      select time, display_name, entity_id, operation, path, remote_address, failed, reply_has_error, sink_object,
        sink_withheld
      from responses
      where starts_with(path, $prefix)
      order by time, sink_offset
  callers:
    title: Callers
    into: [callers]
    sql: |
      select display_name, entity_id, operation, failed, count(*) as requests
      from requests
      group by display_name, entity_id, operation, failed
      order by display_name, entity_id, operation, failed

checks:
  period:
    says: The period ends after it starts.
    sql: select $since < $until
  paths_known:
    says: Every request in the period has its path, so none that concerns the prefix is missing.
    sql: |
      select case when count(path) = count(*) then 'pass'
        else concat('uncertain: Requests whose path was withheld: ', count(*) - count(path), '.') end
      from responses
  no_root_token:
    says: Nobody used a root token on these paths.
    sql: |
      select count(*) = 0 from responses where starts_with(path, $prefix) and array_has(policies, 'root')

window: select $since as since, $until as until

limits:
  - A request that was served shows that a secret was sent, and not what was done with it.
  - A token can be passed on, so its display name says whose it is and not who held it.
  - Vault doesn't audit some paths, such as sys/health and sys/unseal.
