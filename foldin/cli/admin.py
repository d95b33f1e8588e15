"""Commands that look after a database and its model."""

from foldin.cli.common import DatabaseUrl, DataDir, open_database


def migrate(database_url: DatabaseUrl = None, data_dir: DataDir = None) -> None:
    """Create or upgrade the database's tables.

    Every other command does so too when it starts.

    \b
    Example:
      foldin migrate --database-url postgresql://foldin@db/shop
    """
    with open_database(database_url=database_url, data_dir=data_dir):
        print("The database is up to date.")
