<?xml version="1.0" encoding="UTF-8"?>
<payments>
  <payment account="FI00 0000 0001" amount="1250.5">Sähkö</payment>
  <payment account="FI00 0000 0002" amount="80">Vesi</payment>
</payments>
