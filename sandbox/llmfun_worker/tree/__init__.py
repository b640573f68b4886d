"""Operations on the whole workarea: filling it, scanning it, its git repository and the setup cache."""
