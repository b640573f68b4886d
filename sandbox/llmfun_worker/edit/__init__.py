"""Operations that write a file, or change part of one."""
