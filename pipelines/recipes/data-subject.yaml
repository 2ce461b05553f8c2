purpose: Where one identifier appears in any personal column, plain or as a pseudonym, and when each row expires.

parameters:
  identifier: {type: text, why: "A Matrix ID, an account's URL, a user name, an address or any other personal value."}

steps:
  # The target of an administrative action is kept as it stood in a URL, where a Matrix ID may be percent-encoded.
  sought:
    sql: |
      select nullif(trim($identifier), '') as plain, pseudonym(trim($identifier)) as hashed,
        replace(replace(trim($identifier), '@', '%40'), ':', '%3A') as encoded
  matches:
    sql: |
      select p.* from auditsink_personal p, sought
      where plain is not null
        and case when is_pseudonym then value = hashed
          else value = plain or replace(replace(replace(value, '@', '%40'), ':', '%3A'), '%3a', '%3A') = encoded end
  holdings:
    title: What is held, and why
    into: [holdings]
    sql: |
      select m.table_name, m.column_name, description, count(*) as rows_held, min(sink_time) as earliest,
        max(sink_time) as latest, max(sink_expires) as last_expires
      from matches m left join auditsink_columns c on m.table_name = c.table_name and m.column_name = c.column_name
      group by m.table_name, m.column_name, description
      order by m.table_name, m.column_name
  records:
    title: Each row
    into: [records]
    sql: |
      select sink_time, table_name, string_agg(column_name, ', ' order by column_name) as found_in,
        bool_or(is_pseudonym) as as_pseudonym, sink_expires, sink_file, sink_offset, sink_object
      from matches
      group by sink_time, table_name, sink_expires, sink_file, sink_offset, sink_object
      order by sink_time, table_name, sink_offset
  pseudonym_keys:
    sql: select distinct split_part(value, ':', 2) as key_id from auditsink_personal where is_pseudonym and value <> ''

checks:
  found:
    says: The archive holds the identifier.
    sql: |
      select case
        when plain is null then 'fail: The identifier is empty.'
        when (select count(*) from records) = 0 then 'uncertain: No row holds exactly this value. Check its spelling.'
        else 'pass' end
      from sought
  pseudonyms:
    says: Every pseudonym in the archive was made with the key given.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable: The archive has no pseudonyms.'
        when bool_and(coalesce(key_id = split_part(hashed, ':', 2), false)) then 'pass'
        else 'uncertain: Run this once with each of the keys ' || string_agg(key_id, ', ' order by key_id) || '.' end
      from pseudonym_keys, sought
  expiry:
    says: No row has outlived its retention.
    sql: |
      select case when count(*) = 0 then 'pass'
        else 'uncertain: Some are past their expiry. A hold keeps them, or auditsink expire is due.' end
      from records
      where sink_expires < now()

limits:
  - Only this identifier is sought. Repeat the search for the person's other accounts, user names and addresses.
  - Rows that lead to the person only through an event, job or task ID, or a digest, are not listed.
  - A locked row can't be erased before it expires, and a hold keeps it longer.
  - Copies of the archive, earlier bundles and the source systems are not searched.
