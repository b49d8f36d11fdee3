<Events>
  <Event>
    <EntryType>Warning</EntryType>
    <TimeGenerated>2026-03-02 06:15:00Z</TimeGenerated>
    <Source>Billing</Source>
    <Message>Invoice 4711 has no address</Message>
  </Event>
  <Event>
    <EntryType>Information</EntryType>
    <TimeGenerated>2026-03-02 06:16:00Z</TimeGenerated>
    <Source>Billing</Source>
    <Message>The run has ended</Message>
  </Event>
</Events>
