<order id="17" revision="1"/>
