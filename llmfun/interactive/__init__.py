"""The interactive agent without a screen: the controller, slash commands and questions."""
