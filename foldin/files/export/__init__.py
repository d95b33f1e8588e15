"""Writing stored records and computed rankings to files."""
