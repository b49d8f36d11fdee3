<?xml version="1.0" encoding="UTF-8"?>
<order number="1001">
  <line article="C-17" quantity="12">Crème brûlée</line>
  <line article="S-04" quantity="40">Smörgåsbröd</line>
</order>
