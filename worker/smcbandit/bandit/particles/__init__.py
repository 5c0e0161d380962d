"""The two models of Cherkassky and Bornn, whose particles are the coefficients themselves."""
