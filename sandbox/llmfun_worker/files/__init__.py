"""Operations that read, list and search the workarea's files."""
