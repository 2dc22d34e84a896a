egress: {ca_file: "@STATE@/ca.pem"}
