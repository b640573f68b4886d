"""Operations that run commands, background jobs and terminals."""
