"""Records what each process reserved, was assigned, could see and used, and assembles that into evidence."""
