// Teaches cell types from classified points, and adds the nuclei with those types.
//   QuPath script -p project.qpproj -i IMAGE --save cells.groovy --args server=HOST:PORT --args name=project:NAME
// Its own arguments:
//   name       saves the model as NAME on the server, or as project:NAME
//   replace    true overwrites a model of that name
//   images     project also learns from the project's other images
//   roles      what classes count as, as in Lesion=tumour;Scar=stroma
//   tidy       true draws an overlay and adds no objects, as the window does
// docs/qupath-scripting.md lists the shared arguments. For Run > Run for project, give them all here.
def arguments = ['name=', 'images=this', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('cells', this, arguments)
