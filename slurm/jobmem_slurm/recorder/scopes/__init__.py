"""What a recorder measures, a command or a whole job, and how it knows of their kills."""
