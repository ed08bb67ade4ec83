"""One module for each table file type and annotation export. Each produces a `RawTable`."""
