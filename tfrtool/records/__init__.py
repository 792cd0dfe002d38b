"""Files of framed records: finding, reading and writing them."""
