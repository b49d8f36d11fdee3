<?xml version="1.0" encoding="UTF-8"?>
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:output method="text" encoding="UTF-8"/>
  <xsl:template match="/order">
    <xsl:text>order;article;name;quantity&#10;</xsl:text>
    <xsl:for-each select="line">
      <xsl:value-of select="concat(../@number, ';', @article, ';', ., ';', @quantity, '&#10;')"/>
    </xsl:for-each>
  </xsl:template>
</xsl:stylesheet>
