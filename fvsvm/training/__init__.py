"""From datasets of vectors to a linear classifier. Start reading at ``fit.fit``."""
