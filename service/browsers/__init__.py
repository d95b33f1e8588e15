"""What browsers and analytics tools use: the public key's users, and Segment's tracking API."""
