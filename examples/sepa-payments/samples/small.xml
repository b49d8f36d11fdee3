<?xml version="1.0" encoding="UTF-8"?>
<Document xmlns="urn:iso:std:iso:20022:tech:xsd:pain.001.001.09">
  <CstmrCdtTrfInitn>
    <GrpHdr>
      <MsgId>ACME-17</MsgId>
      <CreDtTm>2027-01-04T06:00:00</CreDtTm>
      <NbOfTxs>1</NbOfTxs>
      <CtrlSum>1250.50</CtrlSum>
      <InitgPty><Nm>Acme</Nm></InitgPty>
    </GrpHdr>
    <PmtInf>
      <PmtInfId>ACME-17-1</PmtInfId>
      <PmtMtd>TRF</PmtMtd>
      <ReqdExctnDt><Dt>2027-01-04</Dt></ReqdExctnDt>
      <Dbtr><Nm>Acme</Nm></Dbtr>
      <DbtrAcct><Id><IBAN>FI0000000000000001</IBAN></Id></DbtrAcct>
      <DbtrAgt><FinInstnId><BICFI>BANKFIHH</BICFI></FinInstnId></DbtrAgt>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>INVOICE-4711</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">1250.50</InstdAmt></Amt>
        <Cdtr><Nm>Example Supplier</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>FI0000000000000002</IBAN></Id></CdtrAcct>
      </CdtTrfTxInf>
    </PmtInf>
  </CstmrCdtTrfInitn>
</Document>
