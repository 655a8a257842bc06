"""A CSV file goes into the empty table `copied` through COPY: FILE URL."""

import sys
from contextlib import closing
from pathlib import Path

import psycopg2

path, url = sys.argv[1:]
with closing(psycopg2.connect(url)) as connection, Path(path).open("rb") as file:
    connection.cursor().copy_expert("COPY copied FROM STDIN (FORMAT csv)", file, 1 << 18)
    connection.commit()
