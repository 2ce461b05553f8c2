purpose: Which tools agents tried to call through the gateway, and how it answered.
requires: [fgentic.mcp_tool_call.v1]

parameters:
  agent: {type: text, optional: true, why: The name bound to the agent's API key.}
  tool: {type: text, optional: true, why: The tool's name.}
  since: {type: timestamp, optional: true, why: The start of the period.}
  until: {type: timestamp, optional: true, why: "The end of the period, which is not part of it."}

steps:
  records:
    sql: |
      select *, case http_status when 429 then 'refused by the quota' else 'nothing about execution' end as proves
      from fgentic_mcp_tool_call_v1
      where ($agent is null or fgentic_agent = $agent) and ($tool is null or mcp_tool_name = $tool)
        and ($since is null or sink_time >= $since) and ($until is null or sink_time < $until)
  totals:
    title: Totals
    into: [totals]
    sql: |
      select fgentic_agent, mcp_tool_name, http_status, proves, count(*) as calls
      from records
      group by fgentic_agent, mcp_tool_name, http_status, proves
      order by fgentic_agent, mcp_tool_name, http_status
  calls:
    title: Calls
    into: [calls]
    sql: |
      select sink_time, fgentic_agent, mcp_method, mcp_tool_name, http_status, reason, proves, duration_ms,
        sink_object, sink_withheld
      from records
      order by sink_time, sink_offset

checks:
  found:
    says: There are such calls in the period.
    sql: |
      select case when count(*) > 0 then 'pass'
        else 'uncertain: No record matches. Check the spelling, and any gaps.' end
      from calls
  authenticated:
    says: Every call that the gateway let through came from a named agent.
    sql: |
      select case when count(*) = 0 then 'not_applicable'
        when bool_or(http_status between 200 and 299 and coalesce(fgentic_agent, '') = '') then 'fail' else 'pass' end
      from calls
  batches_refused:
    says: The gateway let no batch through, since a batch hides its tools from the quota.
    sql: |
      select case when count(*) = 0 then 'not_applicable'
        when bool_or(http_status between 200 and 299 and mcp_method = 'batch') then 'fail' else 'pass' end
      from calls
  tools_named:
    says: Every call names its tool.
    sql: |
      select case when count(*) = 0 then 'not_applicable' when count(mcp_tool_name) = count(*) then 'pass'
        else concat('uncertain: Calls whose tool name was absent or withheld: ', count(*) - count(mcp_tool_name), '.') end
      from calls

window: select $since as since, $until as until

limits:
  - Status 429 proves that the quota refused a call. No status proves that a tool ran.
  - A call names no user, Matrix event or task, and no link to one may be inferred from its time.
  - The caller supplies the tool's name, even for a tool that does not exist.
  - A call that failed to authenticate names no agent, and is listed only if you name none.
