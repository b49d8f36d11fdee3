<Statement><Balance>1250.50</Balance></Statement>
