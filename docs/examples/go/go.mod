module choose

go 1.19
