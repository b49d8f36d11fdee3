<?xml version="1.0" encoding="UTF-8"?>
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:output method="text" encoding="UTF-8"/>
  <xsl:param name="customer"/>
  <xsl:template match="/">
    <xsl:if test="not(payments)">
      <xsl:message terminate="yes">this is not a payment file</xsl:message>
    </xsl:if>
    <xsl:for-each select="payments/payment">
      <xsl:value-of select="concat($customer, ';', translate(@account, ' ', ''), ';')"/>
      <xsl:value-of select="concat(format-number(@amount, '0.00'), ';', ., '&#10;')"/>
    </xsl:for-each>
  </xsl:template>
</xsl:stylesheet>
