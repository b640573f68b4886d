"""Operations that carry network connections to the host."""
