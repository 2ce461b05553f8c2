purpose: Who asked nginx for the paths that start with a prefix in a period, and how it answered.
requires: [nginx.access.v1]

parameters:
  prefix: {type: text, why: "The start of the paths, such as /admin/."}
  since: {type: timestamp, why: The start of the period.}
  until: {type: timestamp, why: "The end of the period, which is not part of it."}

steps:
  records:
    sql: |
      select * from nginx_access_v1
      where coalesce(time, sink_time) >= $since and coalesce(time, sink_time) < $until
  requests:
    title: Requests
    into: [requests]
    sql: |
      select time, remote_address, remote_user, method, path, status, bytes_sent, sink_object, sink_withheld
      from records
      where starts_with(path, $prefix)
      order by time, sink_offset
  clients:
    title: Clients
    into: [clients]
    sql: |
      select remote_address, remote_user, status, count(*) as requests, sum(bytes_sent) as bytes_sent
      from requests
      group by remote_address, remote_user, status
      order by remote_address, remote_user, status

checks:
  period:
    says: The period ends after it starts.
    sql: select $since < $until
  paths_known:
    says: Every request that was served has a plain path, so none that concerns the prefix is missing.
    sql: |
      select case when count(*) = 0 then 'pass'
        else concat('uncertain: Requests whose path was withheld, or has a dot segment or a doubled slash: ',
          count(*), '.') end
      from records
      where status < 400 and (path is null or regexp_like(path, '//|/[.][.]?(/|$)'))

window: select $since as since, $until as until

limits:
  - The user is only the name that the client gave, unless the location checks it with auth_basic.
  - The path is the one that the client asked for, before any rewrite, and its query is not kept.
  - A location with access_log off leaves no record.
