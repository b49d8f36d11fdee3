connections:
  shop:
    type: sftp
    host: ${SFTP_HOST}
    port: ${SFTP_PORT:-22}
    user: ${SFTP_USER}
    key_file: ${SFTP_KEY_FILE}
    host_key: ${SFTP_HOST_KEY}

transfers:
  shop-orders:
    source:
      connection: shop
      path: orders
      mask: 'order\d{4}.(xml|csv)'
      quiet_for: ${QUIET_FOR:-5s}
      after: {move_to: orders/fetched}
    destination:
      connection: erp
      name: "%SourceConnection%_*"
      if_exists: number
