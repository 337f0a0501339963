"""Which files of a folder are images, and which regions, class and group go with each."""
