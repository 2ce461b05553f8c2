purpose: What one Keycloak user did in a period, and what administrators did to that user.
requires: [keycloak.event.v1]

parameters:
  user: {type: text, why: The user's name or ID.}
  since: {type: timestamp, why: The start of the period.}
  until: {type: timestamp, why: "The end of the period, which is not part of it."}

steps:
  records:
    sql: |
      select * from keycloak_event_v1
      where coalesce(time, sink_time) >= $since and coalesce(time, sink_time) < $until
  ids:
    sql: |
      select distinct user_id from records where lower(username) = lower($user) and user_id is not null
      union select $user
  events:
    title: The user's own events
    into: [events]
    sql: |
      select time, realm_name, coalesce(event_type, operation_type) as action, client_id, resource_path, ip_address,
        failed, error_code, impersonator, sink_time, sink_pod, sink_object, sink_withheld
      from records
      where lower(username) = lower($user) or user_id in (select user_id from ids)
      order by time, sink_offset
  changes:
    title: Changes by administrators
    into: [changes]
    sql: |
      select time, user_id as administrator, operation_type, resource_type, resource_path, ip_address, failed,
        sink_object, sink_withheld
      from records
      where starts_with(resource_path, 'users/') and split_part(resource_path, '/', 2) in (select user_id from ids)
      order by time, sink_offset

checks:
  period:
    says: The period ends after it starts.
    sql: select $since < $until
  successes_logged:
    says: Keycloak logged events that succeeded, and not only failures.
    sql: |
      select case when bool_or(not failed) then 'pass'
        else 'uncertain: None did in the period. By default Keycloak logs successes only at the debug level.' end
      from records
  zone:
    says: The events' times agree with the node's clock, so the schema has the right zone.
    sql: |
      select case when count(*) = 0 then 'not_applicable'
        when bool_and(time between sink_time - interval '10 minutes' and sink_time + interval '10 minutes') then 'pass'
        else 'uncertain: They differ by over ten minutes. Set the zone in the schema, or log JSON.' end
      from events
      where sink_pod is not null

window: select $since as since, $until as until

limits:
  - A name leads to the user's ID only through an event in the period that has both. Give the ID to be sure.
  - The same name in two realms is two users, and both are listed.
  - A failed login shows the name that somebody typed, and not who typed it.
